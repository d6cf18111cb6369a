# One answer to a query.

Object object
float64 score                       # how well the name fits, times the object's score for that name

bool reachable                      # false if there is no free place near the object
geometry_msgs/PoseStamped approach  # a goal for Nav2: free, and facing the object
