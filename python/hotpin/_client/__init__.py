"""What only a client needs, and what needs pyzmq, protobuf or cloudpickle. Workers do not have this package."""
