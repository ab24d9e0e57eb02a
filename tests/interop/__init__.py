"""Apache RocketMQ's own clients and tools, unchanged, against real servers."""
