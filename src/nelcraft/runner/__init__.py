"""The one loop that makes a job's requests. It is copied to clusters, so it imports only what `bundle.py` lists."""
