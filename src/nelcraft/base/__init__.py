"""What every other package may use: errors, files, locks, pinned versions, redaction and wording."""
