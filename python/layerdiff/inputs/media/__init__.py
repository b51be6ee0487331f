"""Pictures, sound and text, made into a model's inputs."""
