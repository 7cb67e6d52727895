"""Many runs from one plan, and the papers' tables."""
