"""The embedded provider: the server of llama.cpp, inside this process."""
