"""GGUF, the format of llama.cpp. It is only read."""
