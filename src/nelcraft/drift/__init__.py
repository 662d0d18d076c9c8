"""How far one model's next-token probabilities are from another's, on the same text."""
