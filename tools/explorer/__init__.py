"""What `anyshape explore` records of a compile, and the page that shows it."""
