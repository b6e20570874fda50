# A real Action Cable server. Its Connection and the first part of RoomChannel are what the Go stand-in imitates.
require "logger"
require "net/http"
require "active_support/all"
require "action_dispatch"
require "action_cable"
require "action_cable/subscription_adapter/inline"
load ENV["INITIALIZER"] if ENV["INITIALIZER"].present?

$stdout.sync = true
# The users and rooms that this process refuses.
REVOKED = ENV.fetch("REVOKED", "").split

class Connection < ActionCable::Connection::Base
  identified_by :user
  attr_accessor :visits

  def connect
    self.user = request.cookies["user"] || reject_unauthorized_connection
    reject_unauthorized_connection if REVOKED.include?(user)
    raise "broken user" if user == "broken"

    self.visits = 0
    note "connect #{user}"
  end

  def disconnect = note("disconnect #{user}")
  def note(event) = $stdout.write("event #{Time.now.to_f} #{event}\n")
end

class RoomChannel < ActionCable::Channel::Base
  def subscribed
    return reject if params[:room] == "secret" || REVOKED.include?(params[:room])
    raise "broken room" if params[:room] == "broken" || REVOKED.include?("raise:#{params[:room]}")

    @count = 0
    stream_from "room:#{params[:room]}"
  end

  def speak(data) = ActionCable.server.broadcast("room:#{params[:room]}", { text: data["text"] })
  def echo(data) = transmit({ n: data["n"] })
  def tally = transmit({ count: @count += 1, visits: connection.visits += 1 })
  def unfollow(data) = stop_stream_from(data["stream"])
  def boom = raise("boom")
  def quit = connection.close(reason: "bye", reconnect: false)

  def shout(data) = ActionCable.server.broadcast(data["stream"], { text: data["text"] })
  def forge = transmit({ type: "tidewire", event: "start", identifier: identifier, stream: "room:secret" })
  def request = transmit(connection.env.slice("HTTP_HOST", "HTTP_X_TENANT", "HTTP_X_FORWARDED_FOR", "HTTP_TIDEWIRE_RELAY", "REQUEST_URI"))
  def log_out = ActionCable.server.remote_connections.where(user: user).disconnect

  def follow(data)
    stop_all_streams if data["only"]
    stream_from data["stream"]
    ActionCable.server.broadcast(data["stream"], { text: data["text"] }) if data["text"]
  end
end

class FilterChannel < ActionCable::Channel::Base
  def subscribed
    stream_from("room:filtered", coder: ActiveSupport::JSON) { |message| transmit message if message["text"].start_with?(user) }
  end
end

class RedactingChannel < ActionCable::Channel::Base
  def subscribed = stream_from("room:redacted")

  private def transmit(_data, **) = super({ text: "redacted" })
end

class ClockChannel < ActionCable::Channel::Base
  periodically(every: 0.2) { transmit({ tick: @ticks }) if (@ticks = @ticks.to_i + 1) <= 2 }
end

class InboxChannel < ActionCable::Channel::Base
  def subscribed = stream_for(user)
  def notify = self.class.broadcast_to(user, { text: "for you" })
  def mute = stop_stream_for(user)
end

class GreetingChannel < ActionCable::Channel::Base
  def subscribed
    stream_from "room:greeting"
    ActionCable.server.broadcast("room:greeting", { text: "joined" })
  end
end

class RegretChannel < ActionCable::Channel::Base
  def subscribed
    stream_from "room:secret"
    reject
  end
end

class GuardedChannel < ActionCable::Channel::Base
  def subscribed
    return unless user == "admin"

    stream_from "room:secret"
  end
end

class SlowLeaverChannel < ActionCable::Channel::Base
  def subscribed = stream_from("room:slow")
  def unsubscribed = sleep(0.1)
end

# Debian has no turbo-rails, so this does what its channel does. The app has added a check of its own.
module Turbo
  class StreamsChannel < ActionCable::Channel::Base
    VERIFIER = ActiveSupport::MessageVerifier.new(ENV.fetch("STREAM_KEY"), digest: "SHA256", serializer: JSON)

    def subscribed
      name = VERIFIER.verified(params[:signed_stream_name].to_s)
      name && user != "stranger" ? stream_from(name) : reject
    end
  end
end

class AdminStreamsChannel < Turbo::StreamsChannel
  def subscribed = params[:role] == "admin" ? super : reject
end

# Like Solid Cable, this has each broadcast stored in the messages table. Rails' own subscribers get it directly.
class Adapter < ActionCable::SubscriptionAdapter::Inline
  prepend ActionCable::SubscriptionAdapter::ChannelPrefix

  def broadcast(channel, payload)
    Net::HTTP.post_form(URI(ENV["INSERT_URL"]), channel: channel, payload: payload).value if ENV["INSERT_URL"].present?
    super
  end
end

ActionCable.server.config.then do |config|
  config.cable = { "channel_prefix" => ENV["PREFIX"].presence }.with_indifferent_access
  config.define_singleton_method(:pubsub_adapter) { Adapter }
  config.connection_class = -> { Connection }
  config.logger = Logger.new($stderr, level: :warn)
  config.worker_pool_size = Integer(ENV.fetch("WORKERS"))
end

# With one worker, a spec wants all in order. Rails would start a stream a moment later, even after a rejection.
ActionCable.server.event_loop.define_singleton_method(:post) { |task = nil, &block| (task || block).call } if ENV["WORKERS"] == "1"

run(lambda do |env|
  request = Rack::Request.new(env)
  case request.path
  when "/broadcast" then ActionCable.server.broadcast(request.POST["stream"], request.POST["payload"], coder: nil)
  when "/restart" then ActionCable.server.restart
  else next ActionCable.server.call(env)
  end
  [204, {}, []]
end)
