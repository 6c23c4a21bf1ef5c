"""Reading the tables that the command is given."""
