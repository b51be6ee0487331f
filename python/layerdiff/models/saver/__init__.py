"""The calls that Qualcomm's Saver backend records, as a model."""
