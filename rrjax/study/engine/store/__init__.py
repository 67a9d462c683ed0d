"""A study's folder, which grows with the study and never mixes in fits of other code."""
