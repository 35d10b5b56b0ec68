"""Reports as tables, JSON, YAML and CSV. Only this package decides how a figure, or an unknown one, looks."""
