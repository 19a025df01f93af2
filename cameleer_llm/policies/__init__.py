"""What happens around a call. Each policy wraps a callee and is one itself."""
