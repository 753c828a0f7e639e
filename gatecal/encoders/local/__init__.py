"""What the backends share that run a model's files on this machine."""
