"""What mqadmin and the dashboard ask of a broker, by subject."""
