"""The ranking task: what will this user buy? Models import from `api`."""
