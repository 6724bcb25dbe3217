"""`doctor`: checks a configuration against the cluster, by the rules and requests that `run` itself uses."""
