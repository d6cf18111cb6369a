# The confirmed objects or the candidates, best score first.

std_msgs/Header header
Object[] objects
