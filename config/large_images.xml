<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS passes messages on one machine through 512 kB of shared memory, less than one image, and loses many.
     For the camera's driver and for the node: export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/this/file
     It adds no network transport, as one would stay open in spite of ROS_LOCALHOST_ONLY. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <!-- Serves when ROS keeps to this machine, which turns the built-in transports off. -->
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>memory</transport_id>
      </userTransports>
      <!-- The built-in shared memory is twice this. -->
      <sendSocketBufferSize>33554432</sendSocketBufferSize>
    </rtps>
  </participant>
</profiles>
