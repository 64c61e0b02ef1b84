"""Plan files. Unlike a model's reply, a file is read exactly or not at all."""
