"""The safe repairs, one module for each family of rules, and the edits that they are made of."""
