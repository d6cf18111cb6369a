# One object of the map, in metres, in the frame of the ObjectArray's header.

uint32 id                   # stays with the object, and is never reused
string label
float64 score               # the probability that it is real, rightly named and no double

geometry_msgs/Pose pose     # the centre and yaw of the upright box
geometry_msgs/Vector3 size  # the box's full extents

geometry_msgs/Point min     # the object's own axis-aligned extent
geometry_msgs/Point max

string[] labels             # its rival names, best first
float64[] label_scores
string group                # the same for all objects whose labels are compatible
uint32 views                # keyframes that detected it

builtin_interfaces/Time first_seen  # the stamps of the first and the last of them
builtin_interfaces/Time last_seen
