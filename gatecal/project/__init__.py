"""The project file, and a project joined to its store."""
