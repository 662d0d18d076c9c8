"""How a model responds, apart from its score: length, cut-offs, empty answers, loops and tool calls."""
