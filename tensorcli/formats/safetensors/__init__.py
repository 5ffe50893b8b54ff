"""safetensors files, and the sharded checkpoints that a `*.safetensors.index.json` lists."""
