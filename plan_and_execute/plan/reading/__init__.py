"""Reading plans: models' replies leniently (`replies`), and people's files strictly (`files`)."""
