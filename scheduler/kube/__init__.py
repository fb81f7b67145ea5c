"""The code that talks to the API server: credentials, client, informers, events and the leader lease."""
