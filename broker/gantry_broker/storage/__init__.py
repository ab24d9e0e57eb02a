"""The broker's use of its disk and memory: file sizes, retention and tuning."""
