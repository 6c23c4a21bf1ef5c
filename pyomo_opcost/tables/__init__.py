"""Reading and checking tables, their labels and their sizes."""
