"""How judges are called and combined. Nothing here is public: import from `verifier`."""
