"""The front end for Python programs. It never prints or exits, and changes nothing of the process."""
