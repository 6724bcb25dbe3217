"""`hybrid`, the default: shingle keys and a SimHash find candidates, and stored evidence confirms them."""
