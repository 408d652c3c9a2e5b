"""What both products use: values, paths, workspaces, redaction and child processes."""
