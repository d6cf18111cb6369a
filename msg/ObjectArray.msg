# The whole map, best score first.

std_msgs/Header header
Object[] objects
