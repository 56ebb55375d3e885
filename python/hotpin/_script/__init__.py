"""What a script's function gets from the script besides its code, so that it runs as it would in a process pool.

Settings such as the logging level travel in the bundle. The environment, the working folder, the terminal and the state
of the script's modules never do: a replica on the script's own machine asks the script for them, over a Unix socket.
"""
