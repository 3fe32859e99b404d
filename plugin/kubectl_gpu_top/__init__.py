"""The client. Its Python modules are internal: the stable interface is the command line and what it prints."""
