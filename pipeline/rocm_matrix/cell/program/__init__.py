"""Running a program of the user's under the comparison, and turning what it recorded into checks."""
