"""The conversion task: will this click become a purchase? Models import from `api`."""
