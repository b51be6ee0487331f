"""Finding, starting and driving targets. All that this knows of one is its `TargetSpec`."""
