"""The form of replies about a submission: they cite evidence, and may ask for runs."""
