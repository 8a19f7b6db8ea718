"""Many rows of one task: read, judge, resume and write out."""
