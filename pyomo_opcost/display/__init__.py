"""What people look at. It reads Results, and solves nothing."""
