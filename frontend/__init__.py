"""Programs in other forms, read as relax."""
