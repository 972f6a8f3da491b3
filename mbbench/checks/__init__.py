"""The public contract tests: what any model must do for its row to be a fair one."""
