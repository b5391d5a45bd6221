"""The code for one element or one vector, which the schedules of every target place in loops."""
