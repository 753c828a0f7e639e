"""The stages from files to a record. Each stores its result under the digest of its inputs."""
