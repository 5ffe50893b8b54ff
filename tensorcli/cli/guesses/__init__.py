"""From a first guess at a command line to the line that does what was meant. It is offered, never run."""
