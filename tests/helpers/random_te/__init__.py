"""Random programs of hand-written `te`: what they are, how they are made, and their results."""
