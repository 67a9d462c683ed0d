"""What differs between matched sets, cohorts and unmatched people, and the class that they share."""
