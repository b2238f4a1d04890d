"""Classification of a lesson: its kind, the changes that mattered, its safety and its reach."""
