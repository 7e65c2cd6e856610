<launch>
  <arg name="params_file" default="$(find-pkg-share drupe_ros)/config/drupe.yaml" description="The node's parameters."/>
  <arg name="namespace" default="/"/>
  <arg name="use_sim_time" default="false"/>

  <node pkg="drupe_ros" exec="drupe_node" name="drupe" namespace="$(var namespace)" output="screen">
    <param from="$(var params_file)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
