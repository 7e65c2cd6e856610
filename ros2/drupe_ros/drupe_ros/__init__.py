"""A ROS 2 bridge to a Drupe process. It runs on the Python of the ROS distribution, and does not import Drupe."""
