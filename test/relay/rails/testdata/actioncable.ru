# A real Action Cable server, with the connection and the channel that test/support/railsapp imitates.
require "logger"
require "active_support/all"
require "action_dispatch"
require "action_cable"

class Connection < ActionCable::Connection::Base
  identified_by :user
  attr_accessor :visits

  def connect
    self.user = request.cookies["user"] || reject_unauthorized_connection
    self.visits = 0
  end
end

class RoomChannel < ActionCable::Channel::Base
  def subscribed
    return reject if params[:room] == "secret"
    raise "broken room" if params[:room] == "broken"

    @count = 0
    stream_from "room:#{params[:room]}"
  end

  def speak(data) = ActionCable.server.broadcast("room:#{params[:room]}", { text: data["text"] })
  def echo(data) = transmit({ n: data["n"] })
  def tally = transmit({ count: @count += 1, visits: connection.visits += 1 })
  def unfollow(data) = stop_stream_from(data["stream"])
  def boom = raise("boom")
  def quit = connection.close(reason: "bye", reconnect: false)
end

ActionCable.server.config.then do |config|
  config.cable = { "adapter" => "inline" }.with_indifferent_access
  config.connection_class = -> { Connection }
  config.logger = Logger.new($stderr)
  # With one worker, commands run in order.
  config.worker_pool_size = 1
end

run ActionCable.server
